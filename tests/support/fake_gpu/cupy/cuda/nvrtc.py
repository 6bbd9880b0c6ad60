from fake_card import setting


def getVersion():
    return setting("NVRTC", 13), 0
