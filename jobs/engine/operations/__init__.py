"""What transforms do to rows. Their options are in `transforms`, which loads without Arrow."""
