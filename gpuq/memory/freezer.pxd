# Compiled as it stands: Ctrl-C cannot land inside compiled code, and this runs under the lock.
