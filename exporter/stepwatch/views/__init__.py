"""All wording and drawing. The engine gives figures, and imports nothing from here."""
