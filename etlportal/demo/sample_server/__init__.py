"""A sample openEHR and FHIR server for the demo and the tests: synthetic patients, in memory, on loopback only."""

from etlportal.demo.sample_server.faults import Faults, Refusal, Reply
from etlportal.demo.sample_server.login import Login
from etlportal.demo.sample_server.patients import blood_pressure, sample_repository
from etlportal.demo.sample_server.repository import Repository
from etlportal.demo.sample_server.server import SampleServer

__all__ = [
    "Faults",
    "Login",
    "Refusal",
    "Reply",
    "Repository",
    "SampleServer",
    "blood_pressure",
    "sample_repository",
]
