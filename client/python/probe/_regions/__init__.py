"""Records compiled graphs, custom autograd functions and Triton kernels as calls of their own.

Each such call is a region (client/capture/region.h). It brings programs that say what it should
compute, and comparator/judge/program/ judges it by them.
"""
