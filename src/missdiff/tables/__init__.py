"""Files, column kinds, codecs and rules: frames in, arrays out. Nothing here imports PyTorch."""
