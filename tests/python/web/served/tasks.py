import os

import celery
import jobs

app = celery.Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])
send = app.task(jobs.send, name="send")
