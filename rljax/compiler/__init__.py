"""The only code that knows LLVM, XLA's habits, JAX's version or the device."""
