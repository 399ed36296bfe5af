"""The back end that writes a network as one C file and its header."""
