"""The kernels' source: loops in Numba, around vector code that is generated as LLVM instructions.

A public function here makes one variant of a kernel, which `loader.kernel` compiles. Kernels allocate
nothing and call nothing outside themselves, so that their machine code runs without Numba.
"""
