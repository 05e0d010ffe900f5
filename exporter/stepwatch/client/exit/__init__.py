"""How a rank ended. `faulthandler`, the wakeup descriptor and all children are left to the script."""
