"""What may lie between the test disks and a filesystem: RAID, LVM and LUKS. Each is made with its real tools."""
