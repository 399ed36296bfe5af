"""Lists the ways to run a graph, puts each one's ops in order, and finds the fastest that fits a budget."""
