"""An app with no rules file, for the operators' commands to find."""

import os

import penstock
from flask import Flask, request

app = Flask(__name__)
limits = penstock.flask.Penstock(app)


@app.post("/login")
@limits.limit("5/h ban 15min", key=lambda: (request.remote_addr, request.form["user"]))
def login():
    return "Welcome."


@app.get("/items/<int:number>")
@limits.limit("20/h")
def item(number):
    return "An item."


@app.get("/search")
@limits.limit("1/h", name="search")
def search():
    return "Results."


@app.get("/free")
def free():
    return "", {"X-Worker": os.getpid()}
