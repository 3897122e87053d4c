"""Elastic shares on one machine: who holds the cards now, parking and waking. See docs/elastic.md."""
