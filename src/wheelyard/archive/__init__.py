"""C++ library archives, cut from wheels."""
