"""Standard errors that follow the ground: wider where it is rough, and narrower where it is calm.

One kernel gives one variance for a layout of samples, wherever that is. Here it is multiplied by a factor of
two things. The first is the place's *roughness*: how badly the kernel predicts the samples of a ring round
it, each from those farther out. The second is the variance itself, which says how wide a gap is bridged.
How much either counts is fitted to trials, so a roughness that says nothing of the errors changes nothing.
"""
