import os

from celery import Celery

celery = Celery("shop", broker=os.environ["BROKER_URL"], include=["shop.support"])


@celery.task
def send_receipt(order_id: str) -> None:
    print(f"Receipt sent for {order_id}")
