from tidegate.adapters.django import Limiter

limiter = Limiter()
