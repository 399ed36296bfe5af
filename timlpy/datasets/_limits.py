"""Limits on data files, well above real ones. Those on compression are in `timlpy._support.archives`."""

MAX_CSV_ROW_CHARACTERS = 4 << 20
MAX_CSV_COLUMNS = 250_000
FREE_CSV_EXPANSION_BYTES = 1 << 20  # less than for arrays: text is slow to parse
MAX_CSV_PREAMBLE_LINES = 1000
MAX_MAT_VARIABLES = 1000
MAX_TAR_MEMBERS = 1000
MAX_CIFAR_BATCH_BYTES = 48 << 20
MAX_CIFAR_PICKLE_OPCODES = 200_000
MAX_IMAGE_PIXELS = 40_000_000
MAX_SOUND_RATE = 768_000
