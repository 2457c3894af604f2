from fastapi import FastAPI

from shop import chat
from shop.support import app

site = FastAPI()
site.include_router(chat.router)
site.mount("/handrail", app.asgi())  # the console, for operators
