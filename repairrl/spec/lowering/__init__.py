"""From the tree to the kernel: names, types, arrays, patterns and past operators."""
