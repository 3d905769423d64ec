"""How whycheck fits, balances and tunes models of its own."""
