__version__ = "0.2.0"
"""The version of jaxeval, which every report's signature includes."""
