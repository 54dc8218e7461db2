"""The main job: multiply a model's matrices by test vectors, and check every row."""
