"""Elastic shares on one machine: who holds the cards, parking and waking. See docs/reference/elastic.md."""
