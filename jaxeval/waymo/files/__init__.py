"""The Waymo Open Motion Dataset's files: TFRecords and challenge submissions, with no TensorFlow."""
