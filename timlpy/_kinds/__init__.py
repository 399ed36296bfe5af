"""The kinds of layer, a module for each family. A class has its settings, its traits and its weights."""
