"""Learning a fast model from an unlabelled corpus, as a plan of steps over a state. Start reading at `plan.py`.

Arrays' names end with their shapes: N texts, C labels, D dimensions, and K texts about which something is known.
"""
