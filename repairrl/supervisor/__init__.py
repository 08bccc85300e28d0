"""The live loop: monitor, repair, swap the shield, keep a journal. It knows no RL library."""
