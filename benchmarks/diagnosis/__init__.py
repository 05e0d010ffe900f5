"""How often the engine names the fault of a simulated job, and how often it cries wolf."""
