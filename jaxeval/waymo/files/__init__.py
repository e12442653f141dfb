"""The Waymo Open Motion Dataset's files: TFRecords and challenge submissions, with no TensorFlow."""

from jaxeval.waymo.files.scenarios import read_scenarios as read_scenarios
