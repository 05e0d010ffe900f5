"""`stepwatch rehearse`: runs a training command's first steps on the stand-in GPU, and gives its memory."""
