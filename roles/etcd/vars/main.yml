---
etcd_systems_without_useradd: [Flatcar, Flatcar Container Linux by Kinvolk, ClearLinux]
