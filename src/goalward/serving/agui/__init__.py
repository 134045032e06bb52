"""The AG-UI protocol, by which a browser holds a conversation. Users import it from `goalward.web`."""
