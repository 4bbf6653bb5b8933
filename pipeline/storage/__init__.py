"""Read and write files on a local or mounted file system, or in an object store."""
