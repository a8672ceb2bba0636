"""Starting a machine under QEMU or libvirt, and saving and restoring it."""
