"""From a float network to an int8 one: measuring its maps, choosing the integers, and comparing the two."""
