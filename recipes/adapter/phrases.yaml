# Model-written and model-labelled material for emoji, negation and very short texts. `|` separates the items.
emoji:
  negative: "😡|😠|🤬|😤|👿|💢|🖕|👎|👎🏻|👎🏽|💩|🤮|🤢|😒|🙄|😑|😞|😔|😟|😕|🙁|☹️|☹|😣|😖|😫|😩|😢|😭|😿|💔|😥|😓|😰|😨|😧|😦|😾|🤦|🤦‍♀️|🤦‍♂️|❌|🚫|🗑️|🤡|😪|🤕|🤒|🥱|🙅|📉|:(|:-(|:'(|>:(|:/|D:|</3|-_-"
  positive: "😀|😃|😄|😁|😆|😊|☺️|☺|🙂|😍|🥰|😘|😚|😋|🤩|🥳|😎|🤗|😇|😻|😺|😌|👍|👍🏻|👍🏽|👌|👏|🙌|💪|🤘|✌️|🫶|❤️|❤|♥|🧡|💛|💚|💙|💜|💕|💖|💗|💞|💯|🔥|✨|🌟|🎉|🎊|🏆|🥇|✅|🤤|😂|🤣|:)|:-)|:D|;)|=)|<3|^_^|:]"
  neutral: "😐|😶|🤔|🤷|📦|📅|📞|📧|📍|🕒|🚗|✈️|🚌|📷|💻|📱|📎|🔍|👉|➡️|❓|🏠|📝|🛒"
# By star rating. Negating a word of rating 4 gives 1 to 2 stars, and negating one of rating 2 gives 3 to 4.
adjectives:
  1: "terrible|awful|horrible|useless|disgusting|dreadful|appalling|atrocious|unacceptable|worthless|pathetic|abysmal|unusable|unbearable|infuriating|garbage|a scam|a disaster|a nightmare|a waste of money|the worst"
  2: "bad|poor|disappointing|slow|boring|annoying|overpriced|flimsy|confusing|rude|bland|uncomfortable|unreliable|weak|noisy|dull|clunky|underwhelming|frustrating"
  3: "okay|ok|average|so-so|alright|passable|ordinary|middling|acceptable|hit and miss|nothing special|neither good nor bad"
  4: "good|nice|pleasant|helpful|useful|reliable|comfortable|tasty|enjoyable|solid|friendly|fun|worth it|easy to use|impressive|satisfying|good value|recommended"
  5: "excellent|amazing|perfect|fantastic|outstanding|wonderful|superb|brilliant|awesome|incredible|flawless|phenomenal|exceptional|a masterpiece|the best|absolutely great"
subjects: "It|This|The product|The service|The app|The film|The book|The room|The food|The quality|The update|The whole thing|Support|Delivery|The experience"
intensifiers: "really|very|so|just|honestly"
negators: "was not|wasn't|is not|isn't|was never|is not at all|wasn't very|is hardly|is far from|is anything but"
texts:
  1: "never again|avoid|avoid at all costs|do not buy|don't waste your money|hate it|I hate this|junk|trash|total rip-off|it sucks|zero stars|0/10|1/10|1 star|one star|⭐|worst ever|stay away|I want my money back|couldn't be worse|could not be more disappointed|I can't stand it|nothing works|dead on arrival|shame on you"
  2: "not for me|not a fan|wouldn't recommend|didn't like it|I don't like it|I don't love it|not happy|not impressed|disappointed|doesn't work|didn't work|does not fit|stopped working|broken|too small|too expensive|expected more|could be better|returned it|ugh|nope|no thanks|3/10|2 stars|two stars|⭐⭐|won't buy again|not as described|no help at all|arrived late|keeps crashing|not what I ordered"
  3: "meh|it's ok|ok I guess|not bad, not great|not good, not bad|mixed feelings|does the job, no more|5/10|3 stars|three stars|⭐⭐⭐|no opinion|no comment|n/a|not sure yet|haven't tried it yet|too early to say|received|see above|hello|order placed|it is what it is"
  4: "like it|I like it|works|works well|works fine|no problems|no issues|no complaints|can't complain|not bad at all|not too shabby|as described|happy with it|satisfied|thanks|thank you|pretty good|would buy again|8/10|4 stars|four stars|⭐⭐⭐⭐|I don't regret it|didn't disappoint|fast shipping|never had a problem|nothing to dislike"
  5: "love it|I love this|love love love|wow, just wow|best ever|highly recommend|10/10|5 stars|five stars|⭐⭐⭐⭐⭐|A+|couldn't be happier|could not be better|can't recommend it enough|can't stop using it|never been so pleased|can't wait to come back|exceeded my expectations|thank you so much|a must have|yay"
# Messages whose sentiment is implied by the facts.
messages:
  negative: "I have been on hold for an hour|Still waiting for my refund|Third time I am asking about this|Nobody has answered my emails|You charged me twice|My order never arrived|The parcel came with half the items missing|It broke after two days|You cancelled my booking without telling me|I was hung up on again|Why is this still not fixed?|How hard can it be to send the right size?|The page logs me out every few minutes|Two weeks and no update|The technician did not show up|I lost all my data after the update|Delayed again|I am switching to another provider|Your agent told me one thing and the invoice says another|Great, it crashed again|Thanks for nothing|Oh good, another fee|I love waiting three hours for a reply|The battery is empty by noon|I had to pay extra for your mistake|The link you sent does not open|I have a headache and have to work all weekend|I miss my friends|Could not sleep at all|I wish I could be there|Stuck at home with a cold|My phone just died|It has rained all week and the trip is off|I failed the exam"
  neutral: "What time do you open on Sunday?|Can I change the delivery address?|Please send me a copy of the invoice|Do you ship to Canada?|How do I reset my password?|I sent you a direct message|Is this available in blue?|My order number is in the attachment|Which plan includes the export feature?|I would like to add a second user|Where can I find the manual?|The meeting has moved to Tuesday|I bought this last month|Could you confirm the date?|Is there a way to pay by bank transfer?|The package contains a cable and a charger|I will call back tomorrow|Are pets allowed?|We need a quote for twenty seats|Does the price include tax?|The company reported its results on Monday|I am on the train now|Please update my phone number|What is the size limit?"
  positive: "That fixed it, thanks|Got my refund the same day|Arrived a day early|Your agent sorted it out in two minutes|Still going strong after five years|I have already ordered a second one|Told all my friends about it|Thanks for the quick reply|All working now|They upgraded us for free|The battery lasts all week|I read it in one sitting|Setup took no time at all|You have a customer for life|My kids ask for it every day|Shout-out to the team at the front desk|Finally on holiday|I got the job|Good morning, the sun is out|Looking forward to tonight|Passed my exam|Spending the day with my family|You made my day|Home at last with a cup of tea"
# An aspect's name, and the nouns that stand for it in a text.
aspects:
  price: "price|cost|bill|fee|pricing"
  service: "service|staff|waiter|receptionist|crew|support team|agent"
  food: "food|breakfast|soup|dessert|meal|pasta"
  atmosphere: "atmosphere|music|decor|view|lighting"
  delivery: "delivery|shipping|courier|packaging"
  room: "room|bed|bathroom|shower"
  battery: "battery|battery life|charger"
  screen: "screen|display|resolution"
  sound: "sound|bass|speaker|microphone"
  software: "software|app|interface|update|website"
  quality: "quality|fabric|stitching|material|build"
  acting: "acting|cast|lead actor"
  story: "story|plot|ending|script"
  location: "location|neighborhood|parking"
  comfort: "seat|legroom|fit|cushion"
contrasts: ", but |, although |. However, |, yet |; |. "
