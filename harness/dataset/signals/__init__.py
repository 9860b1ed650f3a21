"""Raw streams as signals: judged, with their gaps, and integrated to energy."""
