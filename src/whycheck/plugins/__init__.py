"""Other people's code: how it is named, loaded, called and fingerprinted."""
