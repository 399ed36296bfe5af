"""Turns a file's loop into a recurrent layer, by what its body computes.

`body` runs a subgraph on the symbols of `trace`, and `polynomials` multiplies out the result. `cells` finds
the gates in that, and `check` compares them with the trace on numbers. `driver` follows the loop's variables,
and makes a step with the `weights`.
"""
