from . import waymo as waymo
from .data.catalogue import prepare as prepare
from .data.dataset import Dataset as Dataset
from .data.dataset import load as load
from .errors import InputError as InputError
from .version import __version__ as __version__
