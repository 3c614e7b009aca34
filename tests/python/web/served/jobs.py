from tidegate import Limiter


@Limiter().limit("5/hour")
def send():
    return "sent"
