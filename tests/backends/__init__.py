"""Tests of Pallas, the native backend and the lowerings for accelerators."""
