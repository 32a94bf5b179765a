"""How well the alert rules find incidents in simulated accounts, beside two common rules."""
