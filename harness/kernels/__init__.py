"""Loop-nest variants: their spaces, and CHiLL recipes applied to C."""
