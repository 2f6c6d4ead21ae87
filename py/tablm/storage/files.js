// Writes a file through a synchronous handle, which only workers have.
({
  /** The file at `path` becomes `bytes` and then `tail`. */
  async write(bytes, tail, path) {
    let folder = await navigator.storage.getDirectory();
    for (const name of path.slice(0, -1)) folder = await folder.getDirectoryHandle(name);
    const file = await folder.getFileHandle(path.at(-1), { create: true });
    const access = await file.createSyncAccessHandle();
    try {
      if (access.getSize()) access.truncate(0); // after which ext4 makes `close` wait for the disk
      if ([bytes, tail].some((part) => access.write(part) !== part.byteLength)) {
        // Firefox throws nothing when the disk is full.
        throw Object.assign(new Error("The write fell short."), { name: "QuotaExceededError" });
      }
    } finally {
      access.close();
    }
  },
});
