---
argument_specs:
  main:
    short_description: Link clustercerts into a Kubespray checkout, or unlink it
    options:
      kubespray_dir:
        description: The checkout. By default, $KUBESPRAY_DIR.
        type: str
      kubespray_inventory:
        description: The inventory to guard, as a directory or a file in it. By default, the one given with C(-i).
        type: str
      state:
        description: C(present) by default. C(absent) removes the link and the guard.
        type: str
        choices: [present, absent]
