"""Single scenes, in a form that grain's and torch's data loaders can stack."""

from typing import Any

from jaxeval.data.store.batch import Batch, Observed

Item = dict[str, Any]  # one scene's arrays by name, with an `Observed` among them


def item_of(batch: Batch) -> Item:
    """The first scene of a batch."""
    names = ("observed", "target", "valid", "last_position", "index")
    item = {name: _first(getattr(batch, name)) for name in names}
    if item["observed"].map is None:
        item["observed"] = _ObservedWithoutMap(*item["observed"][:-1])
    return item


class _ObservedWithoutMap(Observed):
    """Its `map` is None but is not one of its items, since torch cannot stack None."""

    __slots__ = ()
    _fields = Observed._fields[:-1]  # type: ignore
    map = None

    def __new__(cls, *fields: object) -> "_ObservedWithoutMap":
        return tuple.__new__(cls, fields)

    def __repr__(self) -> str:
        return repr(Observed(*self))

    def _replace(self, **changes: object) -> Observed:  # type: ignore
        return Observed(*self)._replace(**changes)  # type: ignore[arg-type]


def _first(tree: Any) -> Any:
    """The first entry of an array, or of each array in nested named tuples."""
    if isinstance(tree, tuple):
        return type(tree)(*map(_first, tree))
    return None if tree is None else tree[0]
