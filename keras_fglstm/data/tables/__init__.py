"""From a user's file or frame to typed events. Nothing here knows a public database."""
