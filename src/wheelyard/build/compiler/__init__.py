"""What stands between a build and its compilers: the launcher and the cache."""
