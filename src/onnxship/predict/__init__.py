"""From raw input to an answer, without torch. A release's `predict.py` is joined from these modules.

So they import only each other and the libraries that a release lists, and no two define the same name.
"""
