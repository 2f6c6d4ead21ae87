// Chromium works a digest out on the thread that asks for it.
({ sha256: (bytes) => crypto.subtle.digest("SHA-256", bytes) });
