"""What the HTML pages of the console and the portal share: assets, escaping and security headers."""
