"""Steps, phases and clocks. It knows no framework."""
